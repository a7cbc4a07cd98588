/* Runs an export's network a number of times: ours TIMES */
#include <stdlib.h>

#include "model.h"

static _Alignas(64) char workspace[MODEL_WORKSPACE_BYTES];
static uint8_t pixels[3 * MODEL_WIDTH * MODEL_HEIGHT];
static model_output outputs[MODEL_OUTPUTS];

int main(int argc, char **argv) {
    int times = atoi(argv[1]);
    int failed = 0;
    for (int run = 0; run < times; run++) {
        failed |= model_run(pixels, outputs, workspace);
    }
    return failed;
}
