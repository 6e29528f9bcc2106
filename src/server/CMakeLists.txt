tacit_library(server
  SOURCES
    access.cpp chat_request.cpp field.cpp http.cpp job.cpp metrics.cpp output_format.cpp sampling.cpp
    chat_job.cpp compaction.cpp server.cpp work_queue.cpp
    anthropic/format.cpp anthropic/messages.cpp
    openai/chat_completions.cpp openai/completions.cpp openai/format.cpp openai/lookups.cpp
    openai/messages.cpp
    responses/format.cpp responses/input.cpp responses/toolbox.cpp
    web/page.cpp web/status.cpp
  PUBLIC tacit_chat
  PRIVATE Boost::headers OpenSSL::Crypto)

tacit_embed(${CMAKE_CURRENT_BINARY_DIR}/web_assets.inc ${CMAKE_CURRENT_SOURCE_DIR}/web/assets)
set_source_files_properties(web/page.cpp PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})

# Asio's mutex already orders its handlers, and ThreadSanitizer does not support the extra fences.
target_compile_definitions(tacit_server PRIVATE BOOST_ASIO_DISABLE_FENCED_BLOCK)
