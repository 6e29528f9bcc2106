tacit_test(hub
  SOURCES http_server.cpp hub_test.cpp mock_hub.cpp name_test.cpp settings_test.cpp
  LIBRARIES tacit_checkpoint tacit_hub OpenSSL::Crypto)
