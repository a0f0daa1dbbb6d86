// Stores a kernel's results. With ROUTES they are a router's logits, and the workgroup that finishes last chooses the
// experts.
#if !ROUTES
#define store_result(at, value) store(dst, at, value)
#define finish_results()
#else
#include "base/mailbox.glsl"

Addr logit_slot(uint expert, uint token) { return advance(mailbox, token * dst.ne.x + expert, 4); }

void store_result(uvec4 at, float value) {
    store(dst, at, value);
    post(logit_slot(at.x, at.y), value);
}

void load_logits(uint first_expert, uint token, out float values[PER_THREAD]) {
    uint mail[PER_THREAD];
    [[unroll]] for (uint i = 0; i < PER_THREAD; i++) mail[i] = first_expert + i < dst.ne.x ? EMPTY_SLOT : as_mail(0.0);
#define MY_LOGIT_SLOT(i) logit_slot(first_expert + i, token)
    COLLECT(mail, PER_THREAD, MY_LOGIT_SLOT)
    [[unroll]] for (uint i = 0; i < PER_THREAD; i++) values[i] = from_mail(mail[i]);
}

#define logits dst
#include "moe/route.glsl"

void finish_results() {
    if (!posts_last(counter, all_groups)) return;
    for (uint token = thread / SUBGROUP; token < dst.ne.y; token += WORKGROUP / SUBGROUP) route(token);
}
#endif
