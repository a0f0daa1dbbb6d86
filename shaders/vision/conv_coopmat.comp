// The convolution on cooperative matrices: f16 factors, f32 sums. While one step's taps are multiplied from shared
// memory, the next step's are on their way into registers.
//
// Each line's largest value is noted on the way. If any is too large or too small for f16, the tile is done again
// with such lines scaled by a power of two.
#include "base/fragments.glsl"
#include "vision/convolution.glsl"

// A chunk is the eight f16 values of a uvec4. The spare chunk of a line spreads a column over the banks.
const uint CHUNK = 8;
const uint CHUNKS = STEP / CHUNK;
const uint PITCH = CHUNKS + 1;
// The weights' lines come first.
const uint LINES = TILE_ROWS + TILE_PIXELS;
// A subgroup makes half the rows at SUBGROUP pixels.
const uint PART_ROWS = TILE_ROWS / 2;
const uint TILES_M = PART_ROWS / MMA_DIM;
const uint TILES_N = SUBGROUP / MMA_DIM;
const uint PATCH_LOADS = TILE_PIXELS * CHUNKS / WORKGROUP;
const uint WEIGHT_LOADS = (TILE_ROWS * CHUNKS + WORKGROUP - 1) / WORKGROUP;
const bool WEIGHTS_FIT = WEIGHT_TYPE == TYPE_F16;

shared uvec4 tiles[2 * LINES * PITCH];
// Two pages of WORKGROUP taps: one in use, and the next.
const uint TABLE = 2 * WORKGROUP;
shared uvec2 taps[TABLE];
#if !WHOLE_CHUNKS
shared uint weight_offsets[TABLE];
#endif
// The bits of each line's largest magnitude.
shared uint amaxes[LINES];
shared bool out_of_range;

struct Chunk {
    uint bits[CHUNK];
};

// What a thread knows of a line that it loads.
struct Range {
    float scale;
    float amax;
};

Accumulator sums[TILES_M][TILES_N];
uint part_row = gl_SubgroupID / (TILE_PIXELS / SUBGROUP) * PART_ROWS;
uint part_pixel = gl_SubgroupID % (TILE_PIXELS / SUBGROUP) * SUBGROUP;

uint my_pixel = thread % TILE_PIXELS;
Line my_patch = patch_line(first_pixel + my_pixel);
Chunk patch_chunks[PATCH_LOADS];
Range patch_range = Range(1, 0);
uint patch_chunk(uint i) { return thread / TILE_PIXELS * PATCH_LOADS + i; }

bool loads_weights = TILE_ROWS * CHUNKS >= WORKGROUP || thread < TILE_ROWS * CHUNKS;
Chunk weight_chunks[WEIGHT_LOADS];
Range weight_ranges[WEIGHT_LOADS];

#if WHOLE_CHUNKS
uint weight_row(uint i) { return thread / CHUNKS + i * (WORKGROUP / CHUNKS); }
uint weight_chunk(uint i) { return thread % CHUNKS; }

// f16 weights come in pairs, as they will be stored.
Chunk fetch_weights(uint i, uint tap) {
    uvec4 pairs = uvec4(0);
    if (tap < tap_count) {
        uint row = min(first_row + weight_row(i), result_channels - 1);
        Addr start = advance(weights, row * bytes_of(WEIGHT_TYPE), weight_batch_step);
        pairs = load_u32x4(advance(start, first_tap + tap, bytes_of(WEIGHT_TYPE)));
    }
    return Chunk(uint[](pairs.x, pairs.y, pairs.z, pairs.w, 0, 0, 0, 0));
}

uint weight_pair(Chunk chunk, uint i) { return chunk.bits[i]; }
#else
uint weight_row(uint i) { return thread % TILE_ROWS; }
uint weight_chunk(uint i) { return thread / TILE_ROWS * WEIGHT_LOADS + i; }
Line my_weights = weight_line(first_row + weight_row(0));

Chunk fetch_weights(uint i, uint tap) {
    Chunk chunk;
    [[unroll]] for (uint j = 0; j < CHUNK; j++) {
        uint slot = tap % TABLE + j;
        chunk.bits[j] = gather(my_weights, WEIGHT_TYPE, uvec2(weight_offsets[slot], taps[slot].y));
    }
    return chunk;
}

uint weight_pair(Chunk chunk, uint i) { return chunk.bits[2 * i] | chunk.bits[2 * i + 1] << 16; }
#endif

void list_taps(uint first) {
    uvec4 tap = unravel(first_tap + first + thread, window.xyz);
    taps[first % TABLE + thread] = patch_tap(tap);
#if !WHOLE_CHUNKS
    weight_offsets[first % TABLE + thread] = weight_offset(tap);
#endif
}

void fetch(uint first) {
    [[unroll]] for (uint i = 0; i < PATCH_LOADS; i++) {
        uint slot = first % TABLE + patch_chunk(i) * CHUNK;
        [[unroll]] for (uint j = 0; j < CHUNK; j++) {
            patch_chunks[i].bits[j] = gather(my_patch, IMAGE_TYPE, taps[slot + j]);
        }
    }
    if (!loads_weights) return;
    [[unroll]] for (uint i = 0; i < WEIGHT_LOADS; i++) {
        weight_chunks[i] = fetch_weights(i, first + weight_chunk(i) * CHUNK);
    }
}

uvec4 narrowed(Chunk chunk, uint type, inout Range range) {
    uvec4 pairs;
    [[unroll]] for (uint i = 0; i < CHUNK / 2; i++) {
        vec2 pair = vec2(value_of(type, chunk.bits[2 * i]), value_of(type, chunk.bits[2 * i + 1]));
        range.amax = max(range.amax, max(abs(pair.x), abs(pair.y)));
        pairs[i] = packFloat2x16(f16vec2(pair * range.scale));
    }
    return pairs;
}

uint tile_of(uint first) { return first / STEP % 2 * LINES * PITCH; }

void stash(uint first) {
    uint tile = tile_of(first);
    [[unroll]] for (uint i = 0; i < PATCH_LOADS; i++) {
        uvec4 pairs = narrowed(patch_chunks[i], IMAGE_TYPE, patch_range);
        tiles[tile + (TILE_ROWS + my_pixel) * PITCH + patch_chunk(i)] = pairs;
    }
    if (!loads_weights) return;
    [[unroll]] for (uint i = 0; i < WEIGHT_LOADS; i++) {
        uvec4 pairs;
        if (WEIGHTS_FIT) {
            [[unroll]] for (uint j = 0; j < CHUNK / 2; j++) pairs[j] = weight_pair(weight_chunks[i], j);
        } else {
            pairs = narrowed(weight_chunks[i], WEIGHT_TYPE, weight_ranges[i]);
        }
        tiles[tile + weight_row(i) * PITCH + weight_chunk(i)] = pairs;
    }
}

void multiply(uint first) {
    [[unroll]] for (uint chunk = 0; chunk < CHUNKS; chunk += MMA_DIM / CHUNK) {
        uint corner = tile_of(first) + chunk;
        FragmentB b[TILES_N];
        [[unroll]] for (uint x = 0; x < TILES_N; x++) {
            uint line = TILE_ROWS + part_pixel + x * MMA_DIM;
            LOAD_B(b[x], tiles, corner + line * PITCH, PITCH, COLUMN_MAJOR);
        }
        [[unroll]] for (uint y = 0; y < TILES_M; y++) {
            FragmentA a;
            LOAD_A(a, tiles, corner + (part_row + y * MMA_DIM) * PITCH, PITCH, ROW_MAJOR);
            [[unroll]] for (uint x = 0; x < TILES_N; x++) sums[y][x] = multiply_add(a, b[x], sums[y][x]);
        }
    }
}

void sum_taps() {
    [[unroll]] for (uint n = 0; n < TILES_M * TILES_N; n++) sums[n / TILES_N][n % TILES_N] = no_sums();
    list_taps(0);
    barrier();
    fetch(0);
    stash(0);
    barrier();
    [[dont_unroll]] for (uint first = 0; first < tap_count; first += STEP) {
        bool more = first + STEP < tap_count;
        if (more) fetch(first + STEP);
        if (first % WORKGROUP == 0 && first + WORKGROUP < tap_count) list_taps(first + WORKGROUP);
        multiply(first);
        if (more) stash(first + STEP);
        barrier();
    }
}

// The power of two that brings a line into f16's range: zero for most, and for one that is zero or not finite.
int shift_of(uint line) {
    const int BIAS = 127, LOWEST = -10, HIGHEST = 14;
    int exponent = int(amaxes[line] >> 23) - BIAS;
    bool fine = amaxes[line] == 0 || exponent > BIAS || (exponent >= LOWEST && exponent <= HIGHEST);
    return fine ? 0 : min(HIGHEST - exponent, BIAS - 1);
}

float two_to(int power) { return intBitsToFloat((power + 127) << 23); }

// Whether the tile must be done again, with the scales that this sets.
bool rescale() {
    atomicMax(amaxes[TILE_ROWS + my_pixel], floatBitsToUint(patch_range.amax));
    if (!WEIGHTS_FIT && loads_weights) {
        [[unroll]] for (uint i = 0; i < WEIGHT_LOADS; i++) {
            atomicMax(amaxes[weight_row(i)], floatBitsToUint(weight_ranges[i].amax));
        }
    }
    barrier();
    for (uint line = thread; line < LINES; line += WORKGROUP) {
        if (shift_of(line) != 0) out_of_range = true;
    }
    barrier();
    if (!out_of_range) return false;
    patch_range.scale = two_to(shift_of(TILE_ROWS + my_pixel));
    if (loads_weights) {
        [[unroll]] for (uint i = 0; i < WEIGHT_LOADS; i++) weight_ranges[i].scale = two_to(shift_of(weight_row(i)));
    }
    return true;
}

// In two halves, since the whole power may be past f32's range where the value is not.
float unscaled_sum(float sum, uint pixel_line, uint row_line) {
    int power = -shift_of(pixel_line) - shift_of(row_line);
    precise float value = sum * two_to(power / 2) * two_to(power - power / 2);
    return value;
}

// The sums pass through shared memory, so that each thread gets one pixel and neighbours store side by side.
const uint STAGE_PITCH = SUBGROUP / 4 + 1;
// Rows whose epilogue's loads are in flight together.
const uint FINISHED_ROWS = 4;
uint my_stage = gl_SubgroupID * MMA_DIM * STAGE_PITCH;

// An index that is not a constant would keep the sums in memory.
void stage_sums(uint wanted) {
    [[unroll]] for (uint n = 0; n < TILES_M * TILES_N; n++) {
        uint y = n / TILES_N, x = n % TILES_N;
        if (y == wanted) STORE_SUMS(sums[y][x], tiles, my_stage + x * MMA_DIM / 4, STAGE_PITCH, ROW_MAJOR);
    }
}

// Its loop stays rolled, so that there is one copy of the epilogue. With more, NVIDIA's compiler keeps the sums in memory.
void store_sums(bool scaled) {
    uint lane = gl_SubgroupInvocationID;
    Place place = place_of(first_pixel + part_pixel + lane);
    uvec3 row = row_at(first_row + part_row);
    [[dont_unroll]] for (uint first = hidden_zero; first < PART_ROWS; first += FINISHED_ROWS) {
        if (first % MMA_DIM == 0) {
            subgroupBarrier();
            stage_sums(first / MMA_DIM);
            subgroupBarrier();
        }
        float values[FINISHED_ROWS];
        uvec3 rows[FINISHED_ROWS];
        [[unroll]] for (uint i = 0; i < FINISHED_ROWS; i++) {
            float value = uintBitsToFloat(tiles[my_stage + (first % MMA_DIM + i) * STAGE_PITCH + lane / 4][lane % 4]);
            if (scaled) value = unscaled_sum(value, TILE_ROWS + part_pixel + lane, part_row + first + i);
            values[i] = finished(place, row, value);
            rows[i] = row;
            row = row_after(row);
        }
        [[unroll]] for (uint i = 0; i < FINISHED_ROWS; i++) put(place, rows[i], values[i]);
    }
}

void main() {
    for (uint line = thread; line < LINES; line += WORKGROUP) amaxes[line] = 0;
    if (thread == 0) out_of_range = false;
    [[unroll]] for (uint i = 0; i < WEIGHT_LOADS; i++) weight_ranges[i] = Range(1, 0);

    bool scaled = false;
    [[dont_unroll]] while (true) {
        sum_taps();
        if (scaled || !rescale()) break;
        scaled = true;
    }
    store_sums(scaled);
}
