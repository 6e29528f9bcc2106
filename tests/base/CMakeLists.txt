tacit_test(base SOURCES files_test.cpp system_test.cpp thread_team_test.cpp LIBRARIES tacit_base)
