tacit_test(planner SOURCES planner_test.cpp LIBRARIES tacit_runtime)
