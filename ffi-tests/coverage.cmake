# Fails unless HARNESS calls every function of our API that LIBRARY exports.
function(functions file which result)
  execute_process(COMMAND "${NM}" --dynamic ${which} "${file}" OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "geist_vk_[a-z0-9_]+" names "${symbols}")
  set(${result} ${names} PARENT_SCOPE)
endfunction()

functions("${LIBRARY}" --defined-only uncalled)
functions("${HARNESS}" --undefined-only called)
list(REMOVE_ITEM uncalled ${called})
if(uncalled OR NOT called)
  message(FATAL_ERROR "The harness does not call: ${uncalled}")
endif()
