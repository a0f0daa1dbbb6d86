// Keeps the device busy. The wait is far shorter than the low word of the clock takes to wrap.
#extension GL_EXT_shader_realtime_clock : require

void main() {
    uint start = clockRealtime2x32EXT().x;
    while (clockRealtime2x32EXT().x - start < nanoseconds) {}
}
