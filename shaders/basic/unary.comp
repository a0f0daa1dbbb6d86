// dst = OP(src). `settings` holds the op's parameters.
#include "base/activation.glsl"
#include "base/elements.glsl"
#include "base/tail.glsl"

void main() {
    Share share = my_share();
    store(dst, share, with_tail(activate(OP, load(src, share), uintBitsToFloat(settings)), share));
}
