// ALiBi's slopes halve evenly over a power of two of heads, and those of the other heads fall between.
float alibi_slope(uint head, uint heads, float max_bias) {
    uint even = 1u << findMSB(heads);
    float steps = head < even ? float(head + 1) : float(head - even) + 0.5;
    return exp2(-max_bias * steps / float(even));
}
