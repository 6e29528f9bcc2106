tacit_test(runtime SOURCES capacity_test.cpp LIBRARIES tacit_runtime)
