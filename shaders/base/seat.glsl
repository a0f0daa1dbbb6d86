// A numbering of a workgroup's threads in which each subgroup is a run. Vulkan does not promise that of `thread`.
#ifndef SEAT_GLSL
#define SEAT_GLSL

#if SUBGROUP
uint seat = gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID;
#else
uint seat = thread;
#endif

#endif
