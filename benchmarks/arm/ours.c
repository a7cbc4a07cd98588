/* ours TIMES: runs an export's network so many times. */
#include <stdlib.h>

#include "model.h"

static _Alignas(64) char workspace[MODEL_WORKSPACE_BYTES];
static uint8_t pixels[3 * MODEL_WIDTH * MODEL_HEIGHT];
static model_output outputs[MODEL_OUTPUTS];

int main(int argc, char **argv) {
    int failed = 0;
    for (int left = atoi(argv[1]); left > 0; left--) failed |= model_run(pixels, outputs, workspace);
    return failed;
}
