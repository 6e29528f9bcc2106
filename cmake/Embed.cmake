# tacit_embed(OUTPUT FOLDER)
# Writes to OUTPUT one C++ initialiser, {"NAME", {"bytes", size}}, for each file of FOLDER.
# That happens on configuring, so the linter needs no build; a change to a file configures again.
function(tacit_embed output folder)
  set(entries "")
  # The pattern leaves out editors' backups.
  file(GLOB names RELATIVE "${folder}" CONFIGURE_DEPENDS "${folder}/[a-z]*[a-z]")
  foreach(name IN LISTS names)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${folder}/${name}")
    file(SIZE "${folder}/${name}" size)
    file(READ "${folder}/${name}" hex HEX)
    string(REGEX REPLACE ".." "\\\\x\\0" escaped "${hex}")
    string(APPEND entries "{\"${name}\", {\"${escaped}\", ${size}}},\n")
  endforeach()
  file(CONFIGURE OUTPUT "${output}" CONTENT "@entries@" @ONLY)
endfunction()
