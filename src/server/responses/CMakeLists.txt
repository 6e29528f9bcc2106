target_sources(tacit_server PRIVATE format.cpp input.cpp store.cpp toolbox.cpp)
