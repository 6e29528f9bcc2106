tacit_test(rewrite SOURCES rewrite_test.cpp LIBRARIES tacit_rewrite)
