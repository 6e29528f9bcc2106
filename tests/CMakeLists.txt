add_subdirectory(support)
foreach(folder IN LISTS TACIT_LAYERS ITEMS hub cuda rewrite fuzz)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    # Besides its kind, each test is labelled with its folder.
    set(CMAKE_DIRECTORY_LABELS tests/${folder})
    add_subdirectory(${folder})
  endif()
endforeach()
