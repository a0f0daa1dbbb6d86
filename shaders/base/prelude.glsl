// What every kernel starts with. The host defines WORKGROUP, SUBGROUP (0 where subgroups are not to be used), TUNED,
// HAS_INT64, HAS_SMALL_STORAGE and the TYPE_ and OP_ constants before this, and the arguments after it.

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#if HAS_INT64
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#else
#extension GL_EXT_buffer_reference_uvec2 : require
#endif
#if HAS_SMALL_STORAGE
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#endif
#if SUBGROUP
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_ballot : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require
#endif
#if TUNED
#pragma use_vulkan_memory_model
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#endif

layout(local_size_x = WORKGROUP) in;

#define INFINITY uintBitsToFloat(0x7f800000u)
#define NAN uintBitsToFloat(0x7fc00000u)

// Of a power of two up to 1024, as a constant.
#define LOG2(n) (uint(((n) & 0x2aa) != 0) + 2 * uint(((n) & 0x4cc) != 0) + 4 * uint(((n) & 0xf0) != 0) + 8 * uint((n) > 0xff))
// A loop in which `gap` doubles from `first` while under `end`. It has a counter as well, because NVIDIA's compiler
// unrolls no loop without one, nor any loop around that.
#define FOR_EACH_GAP(first, end) [[unroll]] for (uint gap = first, gap_bit = LOG2(first); gap_bit < LOG2(end); gap *= 2, gap_bit++)

// Cooperative matrices need addresses that are multiples of 16 bytes, and a shared array is aligned only as its
// elements are. So every array that they are loaded from or stored to holds vectors of four words. This is word `n` of one.
#define WORD(vectors, n) vectors[(n) / 4][(n) % 4]

#include "base/divide.glsl"
#include "base/memory.glsl"
#include "base/tensor.glsl"

#if SPILLS
layout(push_constant) uniform Push { uint first_group; uint spill_low; uint spill_high; } push;
layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer Spill { uint words[ARGUMENT_WORDS]; };
#define ARGUMENT(i) Spill(address(push.spill_low, push.spill_high)).words[i]
#else
layout(push_constant) uniform Push { uint first_group; uint words[ARGUMENT_WORDS]; } push;
#define ARGUMENT(i) push.words[i]
#endif

// A grid may be launched in slices, so kernels use these and never gl_WorkGroupID or gl_NumWorkGroups.
uint group = push.first_group + gl_WorkGroupID.x;
uint thread = gl_LocalInvocationID.x;
uint global_thread = group * WORKGROUP + thread;
// Zero, which no compiler can know. On NVIDIA the built-in variables that could serve take far longer to read.
uint hidden_zero = uint(push.first_group == ~0u);

uint div_ceil(uint count, uint size) {
    return count / size + uint(count % size != 0);
}
