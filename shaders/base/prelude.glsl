// What every kernel starts with. The host defines WORKGROUP, SUBGROUP (0 where subgroups are not to be used), TUNED,
// the facts in `Launch::new` and the TYPE_ and OP_ constants before this, and the arguments after it.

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
#if NATIVE_F16 || defined(MMA_DIM)
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#endif
// Only cooperative matrices need this memory model. It puts a memory barrier at every access to shared memory, and
// lavapipe 22.3 never finishes a subgroup that passes more of those than another.
#ifdef MMA_DIM
#pragma use_vulkan_memory_model
#endif
#if TUNED
#extension GL_KHR_memory_scope_semantics : require
#endif

#if !UNROLLS
#define unroll dont_unroll
#endif

layout(local_size_x = WORKGROUP) in;

#define INFINITY uintBitsToFloat(0x7f800000u)
#define NAN uintBitsToFloat(0x7fc00000u)

// These look at the bits, so that no compiler can assume the answer.
bool is_finite(float value) { return (floatBitsToUint(value) & 0x7f800000u) != 0x7f800000u; }
bool is_masked(float bias) { return floatBitsToUint(bias) == 0xff800000u; }

// Of a power of two up to 1024, as a constant.
#define LOG2(n) (uint(((n) & 0x2aa) != 0) + 2 * uint(((n) & 0x4cc) != 0) + 4 * uint(((n) & 0xf0) != 0) + 8 * uint((n) > 0xff))
// A loop in which `gap` doubles from `first` while under `end`. It has a counter as well, because NVIDIA's compiler
// unrolls no loop without one, nor any loop around that.
#define FOR_EACH_GAP(first, end) [[unroll]] for (uint gap = first, gap_bit = LOG2(first); gap_bit < LOG2(end); gap *= 2, gap_bit++)

// Calls `step(i)` for each i under the constant `count`, the first four spelt out. NVIDIA's compiler unrolls only so
// much of a kernel, the outer loops last, and a rolled loop keeps its arrays in memory.
#define SPELT_OUT(count, step) \
    step(0);                   \
    if ((count) > 1) step(1);  \
    if ((count) > 2) step(2);  \
    if ((count) > 3) step(3);  \
    [[unroll]] for (uint spelt = 4; spelt < (count); spelt++) step(spelt);

// Cooperative matrices need addresses that are multiples of 16 bytes, and a shared array is aligned only as its
// elements are. So every array that they are loaded from or stored to holds vectors of four words. This is word `n` of
// one.
#define WORD(vectors, n) vectors[(n) / 4][(n) % 4]

#include "base/divide.glsl"
#include "base/nearest.glsl"
#include "base/f16.glsl"
#include "base/memory.glsl"
#include "base/tensor.glsl"

#if INDIRECT_ARGUMENTS
layout(push_constant) uniform Push { uint first_group; uint arguments_low; uint arguments_high; } push;
layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer Arguments { uint words[ARGUMENT_WORDS]; };
#define ARGUMENT(i) Arguments(address(push.arguments_low, push.arguments_high)).words[i]
#else
layout(push_constant) uniform Push { uint first_group; uint words[ARGUMENT_WORDS]; } push;
#define ARGUMENT(i) push.words[i]
#endif

// A grid may be launched in slices, so kernels use these and never gl_WorkGroupID or gl_NumWorkGroups.
uint group = push.first_group + gl_WorkGroupID.x;
// Each subgroup is a run of these numbers, which Vulkan does not promise of its own.
#if SUBGROUP && !ORDERED_SUBGROUPS
uint thread = gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID;
#else
uint thread = gl_LocalInvocationID.x;
#endif
uint global_thread = group * WORKGROUP + thread;
// Zero, which no compiler can know. On NVIDIA the built-in variables that could serve take far longer to read.
uint hidden_zero = uint(push.first_group == ~0u);

// What a value becomes in a tensor of this float type. NVIDIA's compiler drops a conversion to f16 and back, unless
// something stands between the two.
float rounded_as(uint type, float value) {
    if (type == TYPE_F16) return from_f16(to_f16(value) ^ hidden_zero);
    return type == TYPE_BF16 ? from_bf16(to_bf16(value)) : value;
}

vec4 rounded_as(uint type, vec4 values) {
    [[unroll]] for (uint i = 0; i < 4; i++) values[i] = rounded_as(type, values[i]);
    return values;
}

uint div_ceil(uint count, uint size) {
    return count / size + uint(count % size != 0);
}
