"""One epoch over what make_data.py has written, through the usual library for that format."""

import argparse

import numpy as np
import torch


def images(source, is_lenient):
    from PIL import ImageFile
    from torchvision import datasets, transforms

    ImageFile.LOAD_TRUNCATED_IMAGES = is_lenient
    return datasets.ImageFolder(source, transforms.PILToTensor())


def tar(source, is_lenient):
    import webdataset as wds

    handler = wds.warn_and_continue if is_lenient else wds.reraise_exception
    samples = wds.WebDataset(source + "/{0..3}.tar", shardshuffle=False, handler=handler)
    samples = samples.decode("pil", handler=handler).to_tuple("jpg", "cls", handler=handler)
    return samples.map_tuple(np.array, int)


def hugging_face(kind, files, **options):
    import datasets

    return datasets.load_dataset(kind, data_files=files, split="train", streaming=True, **options)


def parquet(source, is_lenient):
    files = [f"{source}/{number}.parquet" for number in range(4)]
    return hugging_face("parquet", files, on_bad_files="warn" if is_lenient else "error")


def jsonl(source, is_lenient):
    return hugging_face("json", [f"{source}/{number}.jsonl" for number in range(4)])


def litdata(source, is_lenient):
    from litdata import StreamingDataset

    return StreamingDataset(source)


FORMATS = {make.__name__: make for make in (images, tar, parquet, jsonl, litdata)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("format", choices=FORMATS)
    parser.add_argument("source", help="a folder, or the URL of one")
    parser.add_argument("--lenient", action="store_true", help="handle errors as is often advised")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    dataset = FORMATS[arguments.format](arguments.source, arguments.lenient)
    for _ in torch.utils.data.DataLoader(dataset, batch_size=8, num_workers=2):
        pass
