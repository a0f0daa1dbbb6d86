// The sequences' last states replace the initial ones from `first_replaced` on. This says whether a sequence starts from
// one of those that is not its own, which may be gone before it is read.
bool is_displaced(uint id, uint sequence, uint sequences) {
    return id - first_replaced < sequences && id - first_replaced != sequence;
}
