tacit_test(base SOURCES system_test.cpp thread_team_test.cpp LIBRARIES tacit_base)
