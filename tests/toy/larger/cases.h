// The toy's hook for cases of the user's own: any such case stands for all sizes up to 9.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int own_cases(void) {
    const char * wanted = getenv("PATCHFORGE_CASES");
    if (wanted && strcmp(wanted, "list") == 0) {
        puts("patchforge-case\tADD\tn=1\tadd");
        exit(0);
    }
    return 9;
}
