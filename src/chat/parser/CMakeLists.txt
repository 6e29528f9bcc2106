target_sources(tacit_chat PRIVATE
  call_list.cpp json_arguments.cpp json_call.cpp marker_lexer.cpp options.cpp reply_parser.cpp
  segment_writer.cpp tagged_call.cpp value_types.cpp)
