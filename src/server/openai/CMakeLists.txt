target_sources(tacit_server PRIVATE
  chat_completions.cpp completions.cpp format.cpp messages.cpp models.cpp)
