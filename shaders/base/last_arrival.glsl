// Lets the last of several workgroups to finish combine what they all wrote. Nobody waits, so it needs no promise
// that workgroups run together, and saves a dispatch and its barrier.

// Only kernels with cooperative matrices have the Vulkan memory model. In the other, each thread orders its own accesses.
#ifdef MMA_DIM
#define COHERENT queuefamilycoherent
#define ALL_WORKGROUPS gl_ScopeQueueFamily
#define order_own_accesses()
#else
#define COHERENT coherent
#define ALL_WORKGROUPS gl_ScopeDevice
#define order_own_accesses memoryBarrierBuffer
#endif

// COHERENT stands on the members: on a block, glslang ignores it under the Vulkan memory model.
layout(buffer_reference, std430, buffer_reference_align = 4) buffer Partial1 { COHERENT float value; };
layout(buffer_reference, std430, buffer_reference_align = 16) buffer Partial4 { COHERENT vec4 values; };
layout(buffer_reference, std430, buffer_reference_align = 4) buffer Counter { COHERENT uint count; };

shared uint arrivals;

// Every thread calls this after its writes through `Partial`. True in the workgroup that comes last of `parts`,
// which may then read them all. Leaves the counter at zero.
bool arrives_last(Addr counter, uint parts) {
    order_own_accesses();
    controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer, gl_SemanticsAcquireRelease);
    if (thread == 0) {
        uint before = atomicAdd(Counter(counter).count, 1u, ALL_WORKGROUPS, gl_StorageSemanticsBuffer,
                                gl_SemanticsAcquireRelease);
        if (before + 1 == parts) Counter(counter).count = 0;
        arrivals = before + 1;
    }
    controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer | gl_StorageSemanticsShared,
                   gl_SemanticsAcquireRelease);
    order_own_accesses();
    return arrivals == parts;
}
