tacit_library(server
  SOURCES field.cpp http.cpp job.cpp server.cpp work_queue.cpp
          openai/chat_completions.cpp openai/completions.cpp openai/format.cpp openai/lookups.cpp
          openai/messages.cpp openai/sampling.cpp
  PUBLIC tacit_chat
  PRIVATE Boost::headers OpenSSL::Crypto)
