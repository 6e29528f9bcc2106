add_subdirectory(jinja)

tacit_library(chat_fakes SOURCES fakes.cpp PUBLIC tacit_chat tacit_test_support)
tacit_test(chat SOURCES prompt_test.cpp reply_test.cpp LIBRARIES tacit_chat_fakes)
