find_package(Boost 1.74 REQUIRED CONFIG COMPONENTS context)

tacit_library(emulator
  SOURCES collectives.cpp context.cpp grid.cpp launch_calls.cpp memory.cpp memory_calls.cpp
          pairs.cpp queues.cpp stream_calls.cpp
  PUBLIC tacit_base
  PRIVATE Boost::context)
target_include_directories(tacit_emulator PUBLIC ${PROJECT_SOURCE_DIR}/tests)
# These touch only the emulator's own memory, or check what they touch.
set_source_files_properties(collectives.cpp pairs.cpp
                            PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")

# Compiles a target's sources against the emulator, in place of the toolkit.
function(tacit_emulate target)
  target_include_directories(${target} BEFORE PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/include)
  target_link_libraries(${target} PRIVATE tacit_emulator)
  target_compile_options(${target} PRIVATE -g1 -fno-strict-aliasing -Wno-unknown-pragmas)
  if(NOT TACIT_SANITIZE)
    # A card faults on a misaligned access, where a processor would not.
    target_compile_options(${target} PRIVATE -fsanitize=alignment -fsanitize-undefined-trap-on-error)
  endif()
endfunction()
