// Solves a x = b by forward substitution, where `a` is lower triangular. A thread takes one column of x, and keeps
// BLOCK of its rows in registers; the workgroup shares one square block of `a` at a time.

const uint BLOCK = 32;

shared vec4 factors[BLOCK][BLOCK / 4];

uint groups_per_matrix = div_ceil(b.ne.x, WORKGROUP);
uvec2 matrix = uvec2(group / groups_per_matrix % b.ne.z, group / groups_per_matrix / b.ne.z);
uint column = group % groups_per_matrix * WORKGROUP + thread;

// Rows past the end are those of the identity.
void share_block(uint top, uint left) {
    const uint LOADS = BLOCK * BLOCK / 4 / WORKGROUP;
    vec4 loaded[LOADS];
    [[unroll]] for (uint i = 0; i < LOADS; i++) {
        uint quad = i * WORKGROUP + thread, row = top + quad / (BLOCK / 4);
        Addr start = row_of(a, uvec3(row, matrix));
        [[unroll]] for (uint j = 0; j < 4; j++) {
            uint at = left + quad % (BLOCK / 4) * 4 + j;
            loaded[i][j] = float(at == row);
            if (row < a.ne.y && at <= row) loaded[i][j] = load(a, start, at);
        }
    }
    barrier();
    [[unroll]] for (uint i = 0; i < LOADS; i++) {
        uint quad = i * WORKGROUP + thread;
        factors[quad / (BLOCK / 4)][quad % (BLOCK / 4)] = loaded[i];
    }
    barrier();
}

void load_rows(Tensor t, uint top, out float values[BLOCK]) {
    Addr first = element_of(t, uvec4(column, top, matrix));
    [[unroll]] for (uint i = 0; i < BLOCK; i++) {
        values[i] = 0.0;
        if (column < t.ne.x && top + i < t.ne.y) values[i] = load_f32(advance(first, i, t.nb.y));
    }
}

void main() {
    for (uint top = 0; top < a.ne.y; top += BLOCK) {
        float x[BLOCK];
        load_rows(b, top, x);
        for (uint left = 0; left < top; left += BLOCK) {
            float known[BLOCK];
            load_rows(dst, left, known);
            share_block(top, left);
            [[unroll]] for (uint j = 0; j < BLOCK; j += 4) {
                vec4 four = vec4(known[j], known[j + 1], known[j + 2], known[j + 3]);
                [[unroll]] for (uint i = 0; i < BLOCK; i++) x[i] -= dot(factors[i][j / 4], four);
            }
        }
        share_block(top, top);
        Addr first = element_of(dst, uvec4(column, top, matrix));
        [[unroll]] for (uint i = 0; i < BLOCK; i++) {
            [[unroll]] for (uint j = 0; j < BLOCK; j++) {
                if (j < i) x[i] -= factors[i][j / 4][j % 4] * x[j];
            }
            x[i] /= factors[i][i / 4][i % 4];
        }
        [[unroll]] for (uint i = 0; i < BLOCK; i++) {
            if (column < dst.ne.x && top + i < dst.ne.y) store_f32(advance(first, i, dst.nb.y), x[i]);
        }
    }
}
