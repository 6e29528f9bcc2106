tacit_test(base
  SOURCES escapes_test.cpp files_test.cpp log_test.cpp system_test.cpp thread_team_test.cpp
  LIBRARIES tacit_base)
