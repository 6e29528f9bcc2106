set(host_sources
  attention_ops.cpp cache_store.cpp ceilings.cpp create.cpp cuda_backend.cpp drawer.cpp experts.cpp
  gpu_matrix.cpp host_experts.cpp memory.cpp products.cpp row_ops.cpp row_queue.cpp step_buffer.cpp
  step_graphs.cpp stream.cpp uploader.cpp weight_store.cpp)
set(kernel_sources
  attention.cu attention_merge.cu cache.cu ceilings.cu draw.cu float_product.cu indexer.cu
  keep_best.cu lookup.cu narrow_product.cu pack.cu routing.cu row_program.cu stored_product.cu wide_product.cu)
list(TRANSFORM host_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
list(TRANSFORM kernel_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/kernels/)

# The tests compile the same files for their emulator.
set_property(GLOBAL PROPERTY TACIT_CUDA_HOST_SOURCES ${host_sources})
set_property(GLOBAL PROPERTY TACIT_CUDA_KERNEL_SOURCES ${kernel_sources})

if(TACIT_HAS_CUDA)
  tacit_library(cuda SOURCES ${host_sources} ${kernel_sources}
                PUBLIC tacit_backend CUDA::cudart_static)
else()
  tacit_library(cuda_absent SOURCES absent.cpp PUBLIC tacit_backend)
endif()
