# Installs the files that depend on the prefix or on the built `program`. It runs at install time,
# since --prefix can change the prefix then. They are made in `staging`.

get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}" ABSOLUTE)
if(prefix STREQUAL "/usr")
  set(config_dir /etc/tacit)
else()
  set(config_dir "${prefix}/etc/tacit")
endif()

configure_file("${CMAKE_CURRENT_LIST_DIR}/tacit.service.in" "${staging}/tacit.service" @ONLY)
file(INSTALL "${staging}/tacit.service" DESTINATION "${prefix}/lib/systemd/system")

# An edited file stays. Only its owner may read it, as it can hold keys.
if(NOT EXISTS "$ENV{DESTDIR}${config_dir}/tacit.conf")
  file(INSTALL "${CMAKE_CURRENT_LIST_DIR}/tacit.conf" DESTINATION "${config_dir}"
       FILE_PERMISSIONS OWNER_READ OWNER_WRITE)
endif()

file(REMOVE "${staging}/tacit.1" "${staging}/tacit.1.gz")
execute_process(COMMAND "${program}" --man OUTPUT_FILE "${staging}/tacit.1"
                COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND gzip -9 --no-name "${staging}/tacit.1" COMMAND_ERROR_IS_FATAL ANY)
file(INSTALL "${staging}/tacit.1.gz" DESTINATION "${prefix}/share/man/man1")
