add_subdirectory(emulator)

tacit_test(emulator SOURCES emulator_test.cpp LABEL cuda-emulated)
tacit_emulate(emulator_test)

get_property(host_sources GLOBAL PROPERTY TACIT_CUDA_HOST_SOURCES)
get_property(kernel_sources GLOBAL PROPERTY TACIT_CUDA_KERNEL_SOURCES)
if(NOT host_sources)
  return()
endif()

tacit_library(cuda_emulated SOURCES ${host_sources} ${kernel_sources} PUBLIC tacit_backend)
set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE CXX)
tacit_emulate(tacit_cuda_emulated)

tacit_test(cuda_emulated SOURCES emulated_variants.cpp
  LIBRARIES tacit_op_tests tacit_cuda_emulated tacit_emulator LABEL cuda-emulated FILTER "Cuda*")

if(TARGET tacit_cuda)
  tacit_test(cuda SOURCES card_variants.cpp LIBRARIES tacit_op_tests tacit_cuda
             LABEL cuda FILTER "Cuda*")
endif()
