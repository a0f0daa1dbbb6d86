// The mat-vec's results are a router's logits: the workgroup that finishes last chooses the experts.
#include "base/last_arrival.glsl"

#define logits dst
float load_logit(Addr p) { return Partial1(p).value; }
#include "moe/route.glsl"

void store_result(uvec4 at, float value) { Partial1(element_of(dst, at)).value = value; }

void finish_results() {
    if (!arrives_last(counter, all_groups)) return;
    for (uint token = thread / SUBGROUP; token < dst.ne.y; token += WORKGROUP / SUBGROUP) route(token);
}
