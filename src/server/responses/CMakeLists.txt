target_sources(tacit_server PRIVATE
  builtin_tools.cpp format.cpp history.cpp input.cpp items.cpp store.cpp text_logprobs.cpp
  toolbox.cpp)
