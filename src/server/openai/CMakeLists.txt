target_sources(tacit_server PRIVATE
  chat_completions.cpp completions.cpp format.cpp logprobs.cpp messages.cpp models.cpp)
