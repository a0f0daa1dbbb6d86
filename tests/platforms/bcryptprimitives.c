// Stands in for a DLL of Windows that Wine 8 lacks. Rust's standard library takes its random numbers from it.
#include <windows.h>

#include <ntsecapi.h>

__declspec(dllexport) BOOL ProcessPrng(void *data, size_t size) { return RtlGenRandom(data, size); }
