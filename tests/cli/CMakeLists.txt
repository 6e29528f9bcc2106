tacit_test(cli SOURCES throughput_test.cpp LIBRARIES tacit_cli)
