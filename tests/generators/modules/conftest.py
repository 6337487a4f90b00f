import pytest
import torch


@pytest.fixture(scope="session")
def tiny_vae(tmp_path_factory):
    """The folder of a random autoencoder of Stable Diffusion's kind, of stride 4."""
    from diffusers import AutoencoderKL

    torch.manual_seed(0)
    model = AutoencoderKL(
        block_out_channels=(4, 4, 4),
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
        norm_num_groups=2,
    )
    folder = tmp_path_factory.mktemp("pipeline") / "vae"
    model.save_pretrained(folder)
    return folder
