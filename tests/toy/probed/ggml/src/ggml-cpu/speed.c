int prefill_speed(void) {
    return 100;
}

int decode_speed(void) {
    return 10;
}
