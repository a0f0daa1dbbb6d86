// A decoder's codebook in shared memory. Define CODEBOOK, the type ENTRY, and EXPAND, which makes an entry of signed
// bytes from the low nibbles of a word.
#define Q_PREPARES
const uint Q(WORDS) = CODEBOOK.length();
shared ENTRY Q(table)[2 * Q(WORDS)];

void Q(prepare)() {
    for (uint i = thread; i < Q(WORDS); i += WORKGROUP) {
        uint both = CODEBOOK[i];
        Q(table)[i] = EXPAND(both);
        Q(table)[Q(WORDS) + i] = EXPAND(both >> 4);
    }
    barrier();
}

#undef CODEBOOK
#undef ENTRY
#undef EXPAND
