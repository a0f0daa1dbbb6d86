// A numbering of a workgroup's threads in which each subgroup is a run. Vulkan does not promise that of `thread`.
#ifndef THREAD_INDEX_GLSL
#define THREAD_INDEX_GLSL

#if SUBGROUP
uint thread_index = gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID;
#else
uint thread_index = thread;
#endif

#endif
