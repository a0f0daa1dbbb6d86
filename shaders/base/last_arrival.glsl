// Lets the last of several workgroups to finish combine what they all wrote. Nobody waits, so it needs no promise
// that workgroups run together, and saves a dispatch and its barrier. Needs the Vulkan memory model.

// The qualifier stands on the members: on a block, glslang ignores it.
layout(buffer_reference, std430, buffer_reference_align = 16) buffer Partial4 { queuefamilycoherent vec4 values; };
layout(buffer_reference, std430, buffer_reference_align = 4) buffer Counter { queuefamilycoherent uint count; };

shared uint arrivals;

// Every thread calls this after its writes through `Partial4`. True in the workgroup that comes last of `parts`,
// which may then read them all. Leaves the counter at zero.
bool arrives_last(Addr counter, uint parts) {
    controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer, gl_SemanticsAcquireRelease);
    if (thread == 0) {
        uint before = atomicAdd(Counter(counter).count, 1u, gl_ScopeQueueFamily, gl_StorageSemanticsBuffer,
                                gl_SemanticsAcquireRelease);
        if (before + 1 == parts) Counter(counter).count = 0;
        arrivals = before + 1;
    }
    controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer | gl_StorageSemanticsShared,
                   gl_SemanticsAcquireRelease);
    return arrivals == parts;
}
