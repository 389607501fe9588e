// Shows whether the compiler's sanitizers link and start on this machine.
int main() {
    return 0;
}
