// The router's choice as a kernel of its own, with a workgroup of one subgroup for each token.
#define load_logit load_f32
#include "moe/route.glsl"

void main() { route(group); }
