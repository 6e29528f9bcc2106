tacit_test(ranks
  SOURCES link_test.cpp placement_test.cpp step_times_test.cpp watch_test.cpp world_test.cpp
          ../engine/drawing_backend.cpp
  LIBRARIES tacit_checkpoint tacit_ranks)
