"""scrapy-deltafetch 2.1, with the asynchronous method that recent Scrapy demands."""

import scrapy_deltafetch


class DeltaFetch(scrapy_deltafetch.DeltaFetch):
    async def process_spider_output_async(self, response, result):
        async for output in result:
            for kept in self.process_spider_output(response, [output], spider=None):
                yield kept
