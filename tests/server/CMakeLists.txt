tacit_test(server
  SOURCES access_test.cpp job_test.cpp life_cycle_test.cpp limits_test.cpp
          agents_test.cpp client.cpp http_test.cpp openai_test.cpp server_test.cpp web_test.cpp
          response_store_test.cpp
  LIBRARIES tacit_server tacit_chat_fakes)
