// Where the K_SPLITS parts of each sum wait for split_k.comp. Columns count through all batches.

Addr partial_sum(uint k_split, uint column, uint matrix, uint row) {
    return advance(advance(advance(partials, column, 4 * partial_len * K_SPLITS), k_split, 4 * partial_len),
                   matrix * dst.ne.x + row, 4);
}

// Of the input.
Addr partial_squares(uint k_split, uint column) { return partial_sum(k_split, column, MATRICES, 0); }
