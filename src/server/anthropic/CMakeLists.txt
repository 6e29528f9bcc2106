target_sources(tacit_server PRIVATE format.cpp messages.cpp)
