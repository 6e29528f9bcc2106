tacit_library(server
  SOURCES field.cpp http.cpp job.cpp metrics.cpp server.cpp work_queue.cpp
          openai/chat_completions.cpp openai/completions.cpp openai/format.cpp openai/lookups.cpp
          openai/messages.cpp openai/sampling.cpp
  PUBLIC tacit_chat
  PRIVATE Boost::headers OpenSSL::Crypto)

# Asio's mutex already orders its handlers, and ThreadSanitizer does not support the extra fences.
target_compile_definitions(tacit_server PRIVATE BOOST_ASIO_DISABLE_FENCED_BLOCK)
