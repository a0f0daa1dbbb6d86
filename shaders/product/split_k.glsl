// Where the PARTS parts of each sum wait for split_k.comp. Columns count through all batches.

Addr partial_sum(uint part, uint column, uint matrix, uint row) {
    return advance(advance(advance(partials, column, 4 * partial_len * PARTS), part, 4 * partial_len), matrix * dst.ne.x + row, 4);
}

// Of the input.
Addr partial_squares(uint part, uint column) { return partial_sum(part, column, MATRICES, 0); }
