// dst = src plus the biases that `ids` names.
#include "base/elements.glsl"
#include "basic/biases.glsl"

void main() {
    Share share = my_share();
    if (share.first < share.end) store(dst, share, biased(load(src, share), share));
}
