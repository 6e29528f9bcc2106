target_sources(chat_test PRIVATE parser_property_test.cpp parser_test.cpp reply_test.cpp)
